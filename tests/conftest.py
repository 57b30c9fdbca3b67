import jax
import pytest
from hypothesis import settings

from ipjax import inference
from ipjax.run.simulation import Store

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_compilation_cache(request):
    """Compilation is most of the suite's time, and the workers and subprocesses need the same programs."""
    folder = request.config.rootpath / ".pytest_cache" / "jax"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(folder))
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        yield


@pytest.fixture(scope="module", autouse=True)
def forget_programs(request):
    """The slow tests compile more programs than Linux lets one process keep mapped."""
    yield
    if request.config.option.markexpr != "not slow":
        jax.clear_caches()


@pytest.fixture(scope="module", autouse=True)
def forget_priors():
    """A prior left by another module would let a call skip the simulation, and the compilation, that a test expects."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inference, "_RECENT", Store())
        yield
