"""The commands that describe a gallery."""

from typing import Any

import veilmatch

from .._common.progress import progress_bar
from .._text import byte_size, counted, printable
from .output import Output
from .parameters import AsJson, GalleryPath


def list_ids(path: GalleryPath, as_json: AsJson = False) -> None:
    """Print the enrolled ids, one a line."""
    with Output(as_json) as out, veilmatch.Gallery.open(path) as gallery:
        for id in gallery:
            out.result(printable(id), id=id)


def info(path: GalleryPath, as_json: AsJson = False) -> None:
    """Describe a gallery: its contents, bound, precision and size."""
    with Output(as_json) as out, veilmatch.Gallery.open(path) as gallery:
        facts = gallery.info()
        lines = _describe(gallery.spec, facts).items()
        out.result("\n".join(f"{label:<16}{text}" for label, text in lines), **facts)
        out.warn(facts["warning"])
        note_hints(out, gallery.spec)


def check(path: GalleryPath) -> None:
    """Read a whole gallery and report any damage."""
    with veilmatch.Gallery.open(path) as gallery:
        with progress_bar("Checking", None):
            gallery.check()
        templates = counted(gallery.info()["templates"], "template")
        print(f"{printable(path)} is intact: {templates} on both servers.")


def describe_spec(spec: "veilmatch.Spec") -> str:
    model = f"model {printable(spec.model)}, " if spec.model else ""
    alone = "" if spec.dealer else ", with no dealer"
    return f"{model}dimension {spec.dim}, {match_rule(spec)}{alone}"


def match_rule(spec: "veilmatch.Spec") -> str:
    if spec.secret_bound:
        rule = f"{spec.metric}, with a bound that only the dealer knows"
    elif spec.min_similarity is not None:
        rule = f"{spec.metric} similarity at least {spec.min_similarity:.15g}"
    else:
        rule = f"{spec.metric} distance at most {spec.max_distance:.15g}"
    verify = spec.for_verification()._threshold
    if verify != spec._threshold:
        rule += f" in a search and {verify:.15g} in a verification"
    if spec.min_overlap is not None:
        rule += f", over at least {counted(spec.min_overlap, 'bit')}"
    if spec.max_shift:
        rule += f", shifted by up to {counted(spec.max_shift, 'column')}"
    if spec.gallery_size is not None:
        rule += f", chosen for {counted(spec.gallery_size, 'template')}"
    return rule


def note_hints(out: Output, spec: "veilmatch.Spec") -> None:
    from .._spec.advice import threshold_warning

    out.warn(threshold_warning(spec, 0))
    if spec.precision == "compact" and spec.rounding_bound:
        out.note(
            f"note: under compact precision a score can be off by {spec.rounding_bound:.3g} at "
            "worst, and is usually off by far less; check the bound on your own samples"
        )
    if spec.comparison_bits > 32 and spec.max_norm is None:
        out.note(
            "hint: if you know how long a template can be, a gallery made with "
            "init --max-norm can take half the storage"
        )


def _describe(spec: "veilmatch.Spec", facts: dict[str, Any]) -> dict[str, str]:
    lines = {
        "Gallery": printable(facts["path"]),
        "Holds": f"{counted(facts['ids'], 'id')}, {counted(facts['templates'], 'template')}",
        **({"Model": printable(spec.model)} if spec.model else {}),
        "Dimension": str(spec.dim),
        "Match": match_rule(spec),
    }
    for label, own in (("Search", spec), ("Verify", spec.for_verification())):
        if (misses := facts[f"{label.lower()}_miss_rate"]) is not None:
            expected = f"expect about {misses:.0%} of people to be missed, fewer with good samples"
            lines[label] = f"{own._threshold:.15g}; {expected}"
    if spec.capacity:
        lines["Growth"] = f"a search's bound tightens, up to {counted(spec.capacity, 'template')}"
    if spec.centred:
        lines["Centring"] = (
            "about the model's centre; a bound is the plain cosine that is as strict"
        )
    if spec.max_norm is not None:
        lines["Length limit"] = f"{spec.max_norm:.15g}"
    elif spec.norm_limit is not None:
        whitened = " after whitening" if spec.metric == "mahalanobis" else ""
        lines["Length limit"] = f"{spec.norm_limit:.6g}{whitened}"

    if spec.min_norm is not None:
        lines["Least length"] = f"{spec.min_norm:.15g}"

    rounding = f"scores are within {spec.rounding_bound:.3g} of floating point"
    if spec.metric == "inner-product":
        rounding += ", for the longest templates allowed"
    return lines | {
        "Rounding bound": rounding if spec.rounding_bound else "0: scores are exact",
        "Encoding": f"{spec.precision}: scale {spec.scale:.10g}, {spec.ring_bits}-bit ring, "
        f"{spec.comparison_bits}-bit comparison",
        "Shares": f"{byte_size(spec.record_bytes * facts['templates'])} on each server, "
        f"{spec.record_bytes:,} bytes a template",
        "Security": spec.security,
        "Servers": _servers(facts["servers"]),
        **({} if spec.dealer else {"Dealer": "none: the servers make their own material"}),
        "Version": f"{facts['version']}, in format {facts['format_version']}",
        "Kernel": f"{facts['kernel']} (available: {', '.join(veilmatch.kernels())})",
        "Threads": str(facts["threads"]),
    }


def _servers(addresses: list[str] | None) -> str:
    if addresses is None:
        return "embedded: both shares are on this machine"
    return "deployed: A at {}, B at {}".format(*map(printable, addresses))
