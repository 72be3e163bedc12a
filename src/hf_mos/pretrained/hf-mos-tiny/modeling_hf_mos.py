"""Lets transformers load this model by handing over to the installed hf_mos package."""

try:
    from hf_mos.models import ConformalMOS, ConformalMOSConfig, MOSFeatureExtractor  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "hf_mos":
        raise
    raise ImportError(
        "This model needs the hf_mos package, which is not on PyPI. In a clone of its repository, run: pip install ."
    ) from None
except ImportError as error:
    raise ImportError(f"This model needs a newer hf_mos. Upgrade hf_mos. ({error})") from None
