"""OpenUSD packages of `ParticleField3DGaussianSplat` prims, which hold their values after activation."""

import dataclasses
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from nerfjax.data.formats.blame import blaming
from nerfjax.gaussians import Gaussians
from nerfjax.gaussians.formats import dialects, stored
from nerfjax.gaussians.formats.stored import SplatFile
from nerfjax.gaussians.motion import MovingSplats, moved, turn_between
from nerfjax.runtime import environment, limits

_FIELD = "ParticleField3DGaussianSplat"
_HARMONICS = "radiance:sphericalHarmonicsCoefficients"
_DEGREE = "radiance:sphericalHarmonicsDegree"
_ANTIALIASED = "nerfjax:antialiased"
_UPRIGHT = "upright"
_SRGB = "srgb_rec709_display"
_AXES = {"Y": np.array([0.0, 1, 0]), "Z": np.array([0.0, 0, 1])}
_RAY_HINTS = {"projectionModeHint": "tangential", "sortingModeHint": "rayHitDistance"}
_CODES_PER_SECOND = 30.0
_INSTANT = 1e-3  # in time codes


def write(
    path: Path, splats: SplatFile, actors: Sequence[MovingSplats] = (), side_files: Mapping[str, bytes] = {}
) -> None:
    """Writes `/World/Scene`, and each actor under `/World/Actors`, visible while it has poses."""
    pxr = _pxr()
    stage = pxr.Usd.Stage.CreateInMemory()
    world = pxr.UsdGeom.Xform.Define(stage, "/World")
    stage.SetDefaultPrim(world.GetPrim())
    stage.GetRootLayer().customLayerData = {_ANTIALIASED: splats.antialiased}
    pxr.UsdGeom.SetStageMetersPerUnit(stage, 1.0)
    _define_srgb(world.GetPrim())
    if splats.up is not None:
        # A stage can only be y-up or z-up. Turning the root makes that true, and leaves the coordinates as they are.
        name = "Y" if splats.up[1] > np.sqrt(0.5) else "Z"
        pxr.UsdGeom.SetStageUpAxis(stage, name)
        turn = Rotation.from_matrix(turn_between(splats.up, _AXES[name])[:3, :3]).as_quat(scalar_first=True)
        world.AddOrientOp(pxr.UsdGeom.XformOp.PrecisionDouble, _UPRIGHT).Set(pxr.Gf.Quatd(*turn))

    # Positions are float32, but a prim's own place is in doubles.
    gaussians = splats.gaussians
    origin = stored.local_origin(gaussians)
    scene = _define_field(stage, "/World/Scene", gaussians._replace(means=gaussians.means - origin))
    scene.AddTranslateOp().Set(pxr.Gf.Vec3d(*origin))
    if actors:
        _define_actors(stage, actors)

    with tempfile.TemporaryDirectory(prefix=".nerfjax-", dir=path.parent) as folder:
        try:
            stage.GetRootLayer().Export(f"{folder}/scene.usdc")
            with pxr.Sdf.ZipFileWriter.CreateNew(str(path)) as package:
                package.AddFile(f"{folder}/scene.usdc", "scene.usdc")
                for name, content in side_files.items():
                    Path(folder, name).write_bytes(content)
                    package.AddFile(f"{folder}/{name}", name)
            _check_package(path)  # The writer keeps quiet about a full disk.
        except (pxr.Tf.ErrorException, ValueError):
            raise ValueError("OpenUSD could not write all of it. Check that the disk has room") from None


def read(path: Path) -> SplatFile:
    """Reads every field that is drawn at the stage's start, where it then is."""
    with blaming(path):
        path.stat()
        if path.suffix.lower() == ".usdz":
            _check_package(path)
    pxr = _pxr()
    with blaming(path):
        try:
            return _read_stage(pxr.Usd.Stage.Open(str(path)))
        except pxr.Tf.ErrorException:
            raise ValueError("OpenUSD cannot read this file; it is damaged") from None


def layers(path: Path) -> list[Path]:
    stage = _pxr().Usd.Stage.Open(str(path))
    return [Path(layer.realPath) for layer in stage.GetUsedLayers() if layer.realPath]


def _read_stage(stage: Any) -> SplatFile:
    pxr, time = _pxr(), stage.GetStartTimeCode()
    prims = [x for x in stage.Traverse(pxr.Usd.TraverseInstanceProxies()) if x.IsA(pxr.UsdGeom.Boundable)]
    prims = [x for x in prims if pxr.UsdGeom.Imageable(x).ComputePurpose() in ("default", "render")]
    drawn = [x for x in prims if pxr.UsdGeom.Imageable(x).ComputeVisibility(time) != pxr.UsdGeom.Tokens.invisible]
    fields, others = ([x for x in drawn if (x.GetTypeName() == _FIELD) == wanted] for wanted in (True, False))
    if not fields:
        found = f", only {', '.join(sorted({x.GetTypeName() for x in others}))}" if others else ""
        raise ValueError(f"it has no visible {_FIELD} prim{found}, so it holds no splats")
    limits.check_splats(sum(len(_values(field, "positions", time)) for field in fields))

    ours = stage.GetRootLayer().customLayerData
    up = _AXES.get(pxr.UsdGeom.GetStageUpAxis(stage)) if stage.HasAuthoredMetadata("upAxis") else None
    scene_from_stage, root = np.eye(4), stage.GetDefaultPrim()
    if root and (turn := root.GetAttribute(f"xformOp:orient:{_UPRIGHT}")) and up is not None:
        scene_from_stage = np.array(pxr.UsdGeom.XformOp(turn).GetOpTransform(time))  # by rows, so the inverse
        up = (scene_from_stage[:3, :3] @ up).round(12) + 0.0
    elif _ANTIALIASED in ours:  # Release 0.1.0 marked every stage z-up.
        up = None

    parts = []
    for field in fields:
        part = _read_field(field, time)
        stage_from_local = np.array(pxr.UsdGeom.Xformable(field).ComputeLocalToWorldTransform(time)).T
        parts.append(dataclasses.replace(part, gaussians=moved(part.gaussians, scene_from_stage @ stage_from_local)))
    notes = stored.unused("prims", (f"{x.GetPath()} ({x.GetTypeName()})" for x in others))
    if any(attribute.ValueMightBeTimeVarying() for x in stage.Traverse() for attribute in x.GetAttributes()):
        notes.append("it is animated, and is read as it is at its start")
    return dataclasses.replace(dialects.combined(parts, notes), antialiased=bool(ours.get(_ANTIALIASED)), up=up)


def _pxr() -> Any:
    for module in ("Gf", "Sdf", "Tf", "Usd", "UsdGeom", "UsdVol", "Vt"):
        environment.import_extra(f"pxr.{module}", "usd")
    return environment.import_extra("pxr", "usd")


def _define_srgb(prim: Any) -> None:
    """Splat renderers know sRGB by a name that OpenUSD 26.11 does not."""
    pxr = _pxr()
    chromaticities = (pxr.Gf.Vec2f(*xy) for xy in ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06), (0.3127, 0.329)))
    definition = pxr.Usd.ColorSpaceDefinitionAPI.Apply(prim, _SRGB)
    definition.CreateNameAttr(_SRGB)
    definition.CreateColorSpaceAttrsWithChroma(*chromaticities, 2.4, 0.055)


def _define_field(stage: Any, prim_path: str, gaussians: Gaussians) -> Any:
    pxr = _pxr()
    means, quats, log_scales, opacity_logits, sh = map(np.asarray, stored.as_float32(*gaussians))
    scales, vectors = np.exp(log_scales), pxr.Vt.Vec3fArray.FromNumpy
    field = pxr.UsdVol.ParticleField3DGaussianSplat.Define(stage, prim_path)
    field.CreatePositionsAttr(vectors(means))
    field.CreateOrientationsAttr(pxr.Vt.QuatfArray.FromNumpy(np.roll(stored.unit_quats(quats), -1, axis=1)))
    field.CreateScalesAttr(vectors(scales))
    field.CreateOpacitiesAttr(pxr.Vt.FloatArray.FromNumpy(expit(opacity_logits)))
    field.CreateRadianceSphericalHarmonicsDegreeAttr(gaussians.sh_degree)
    harmonics = field.CreateRadianceSphericalHarmonicsCoefficientsAttr(vectors(sh.reshape(-1, 3)))
    harmonics.SetMetadata("elementSize", sh.shape[1])
    harmonics.SetMetadata("interpolation", pxr.UsdGeom.Tokens.vertex)
    # OpenUSD looks for the colour space on the attribute, and NVIDIA's renderers on the prim.
    harmonics.SetColorSpace(_SRGB)
    pxr.Usd.ColorSpaceAPI.Apply(field.GetPrim()).CreateColorSpaceNameAttr(_SRGB)
    if len(means):
        reach = 3 * scales.max(axis=1, keepdims=True)
        field.CreateExtentAttr(vectors(np.stack([np.nanmin(means - reach, axis=0), np.nanmax(means + reach, axis=0)])))
    return field


def _define_actors(stage: Any, actors: Sequence[MovingSplats]) -> None:
    pxr = _pxr()
    stage.SetTimeCodesPerSecond(_CODES_PER_SECOND)
    stage.SetFramesPerSecond(_CODES_PER_SECOND)
    stage.SetStartTimeCode(0.0)
    stage.SetEndTimeCode(_CODES_PER_SECOND * float(max(actor.times[-1] for actor in actors)))
    pxr.UsdGeom.Xform.Define(stage, "/World/Actors")
    for actor in actors:
        prim_path = f"/World/Actors/{pxr.Tf.MakeValidIdentifier(f'actor_{actor.name}')}"
        while stage.GetPrimAtPath(prim_path):
            prim_path += "_"
        field = _define_field(stage, prim_path, actor.gaussians)
        field.GetPrim().SetDisplayName(actor.name)
        # Two ops, since USD would blend whole matrices entry by entry.
        position, orientation = field.AddTranslateOp(), field.AddOrientOp()
        codes = (_CODES_PER_SECOND * np.asarray(actor.times, np.float64)).tolist()
        for code, pose in zip(codes, actor.world_from_local, strict=True):
            position.Set(pxr.Gf.Vec3d(*pose[:3, 3].tolist()), code)
            orientation.Set(pxr.Gf.Quatf(*Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True)), code)
        visibility = field.CreateVisibilityAttr()
        visibility.Set(pxr.UsdGeom.Tokens.invisible, codes[0] - _INSTANT)
        visibility.Set(pxr.UsdGeom.Tokens.inherited, codes[0])
        visibility.Set(pxr.UsdGeom.Tokens.invisible, codes[-1] + _INSTANT)


def _values(prim: Any, name: str, time: float) -> Any:
    """An attribute in single or in half precision. OpenUSD maps a large one from the file, and copies nothing."""
    for values in (prim.GetAttribute(spelling).Get(time) for spelling in (name, f"{name}h")):
        if values is not None:
            return values
    raise ValueError(f"{prim.GetPath()} lacks {name}")


def _read_field(prim: Any, time: float) -> SplatFile:
    means = np.array(_values(prim, "positions", time)).astype(np.float32).reshape(-1, 3)

    def table(name: str, default: Any, *shape: int) -> np.ndarray:
        """The schema gives each a default, and cuts one that is too long."""
        if not (prim.GetAttribute(name).HasValue() or prim.GetAttribute(f"{name}h").HasValue()):
            return np.full((len(means), *shape), default, np.float32)
        with blaming(f"{prim.GetPath()}.{name}"):
            values = np.array(_values(prim, name, time)).astype(np.float32)
            return values.ravel()[: len(means) * np.prod(shape, dtype=int)].reshape(len(means), *shape)

    if not 0 <= (degree := prim.GetAttribute(_DEGREE).Get()) <= 4:
        raise ValueError(f"{prim.GetPath()} has harmonics of degree {degree}; 0 to 4 can be read")
    quats, sh = np.roll(table("orientations", (0, 0, 0, 1), 4), 1, axis=1), table(_HARMONICS, 0, (degree + 1) ** 2, 3)
    opacities = table("opacities", 1)
    hints = (f"{name} = {value}" for name, value in _RAY_HINTS.items() if prim.GetAttribute(name).Get() == value)
    notes = [
        *stored.unused("hints", hints),
        *dialects.note_opacities(opacities),
        *[stored.DEGREE_4_NOTE] * (degree > 3),
    ]
    gaussians = stored.from_activated(means, quats, table("scales", 1, 3), opacities, sh[:, :16])
    return dialects.in_srgb(SplatFile(gaussians, notes=tuple(notes)), _color_space(prim))


def _color_space(prim: Any) -> str:
    """An ancestor's is not taken: it is the stage's working space, and splats are sRGB unless they say otherwise."""
    attributes = [prim.GetAttribute(name) for name in (_HARMONICS, f"{_HARMONICS}h")]
    named = [attribute.GetColorSpace() for attribute in attributes if attribute.HasAuthoredMetadata("colorSpace")]
    return next((name for name in (*named, prim.GetAttribute("colorSpace:name").Get()) if name), _SRGB)


def _check_package(path: Path) -> None:
    """OpenUSD trusts the sizes inside a package, so it gets only those whose checksums hold."""
    try:
        with zipfile.ZipFile(path) as package:
            if any(entry.compress_type != zipfile.ZIP_STORED or entry.flag_bits & 1 for entry in package.infolist()):
                raise ValueError("not a .usdz file: its contents are compressed or encrypted. Pack it with usdzip")
            is_whole = package.testzip() is None
    except (zipfile.BadZipFile, EOFError, NotImplementedError):
        is_whole = False
    if not is_whole:
        raise ValueError("not a whole .usdz file; it is truncated or damaged")
