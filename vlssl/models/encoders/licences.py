"""The licence that the publisher of an encoder's weights states. Where none is stated, none is guessed."""

from contextlib import suppress
from pathlib import Path

from vlssl.models.encoders.base import Encoder
from vlssl.runtime.defaults import PATCHES_PREFIX

_HUB_TIMEOUT_SECONDS = 3


def _card(name: str) -> Path:
    """The model card of a folder or of a Hub id, which is downloaded if need be."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    if Path(name).is_dir():
        return Path(name) / "README.md"
    cached = try_to_load_from_cache(name, "README.md")
    if cached is None:  # not yet asked for. A card known to be absent gives a marker, not None.
        # This fails at once without a network, where the download would go on trying for half a minute.
        get_hf_file_metadata(hf_hub_url(name, "README.md"), timeout=_HUB_TIMEOUT_SECONDS)
        cached = hf_hub_download(name, "README.md")
    return Path(str(cached))


def _from_card(name: str) -> str | None:
    """From the front matter of the model card in a folder, or of a Hub id."""
    from huggingface_hub import metadata_load

    try:
        fields = metadata_load(_card(name)) or {}
        stated = fields.get("license_name") or fields.get("license")
    except Exception:  # no card, no network or no front matter: none of them may stop a run
        return None
    if isinstance(stated, list):
        return ", ".join(map(str, stated))
    return str(stated) if stated else None


def hub_repository(name: str, library: str) -> str:
    """The Hub id or the folder that holds the pretrained weights of `name`, or "" if there is none."""
    source = PATCHES_PREFIX.sub("", name).removeprefix("details:")
    source = source.removeprefix("open_clip:").removeprefix("hf-hub:")
    if library == "timm":
        import timm

        with suppress(RuntimeError):  # no such weights, which loading them will report
            return getattr(timm.get_pretrained_cfg(name[len("timm/") :]), "hf_hub_id", None) or ""
        return ""
    if library == "open_clip" and "hf-hub:" not in name and not Path(source).is_dir():
        import open_clip

        architecture, _, tag = source.partition("/")
        source = open_clip.get_pretrained_cfg(architecture, tag).get("hf_hub", "")
        source = "/".join(source.split("/")[:2])  # it may go on to name a file
    return "" if library == "wide_resnet" else source


def stated_licence(name: str, encoder: Encoder) -> str | None:
    """Asked when pretrained weights are loaded, since saving them must need no network."""
    if encoder.library == "timm":
        return getattr(encoder.net, "pretrained_cfg", {}).get("license")
    repository = hub_repository(name, encoder.library)
    return _from_card(repository) if repository else None
