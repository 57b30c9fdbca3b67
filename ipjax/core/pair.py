"""Two models, as the chain sees them."""

from collections.abc import Callable
from typing import TypeVar, cast

from ipjax.core.capabilities import PriorShape, TabulatedPrior
from ipjax.core.constraint import Frame, SampleKind
from ipjax.core.covariates import WithCovariates
from ipjax.core.vectorised import VectorisedModel
from ipjax.numerics.modules import Module, field, replace
from ipjax.numerics.tracing import PyTree

_M = TypeVar("_M")


class Pair(Module):
    """Two models and the design of their training sample: all that the chain sees."""

    null: VectorisedModel
    alternative: VectorisedModel
    random_design: bool = field(static=True, default=False)
    relayed: bool = field(static=True, default=False)  # the bridge goes in several legs
    standardised: bool = field(static=True, default=True)  # False for models that know only the user's units

    def in_frame(self, frame: Frame) -> "Pair":
        return replace(self, null=self.null.in_frame(frame), alternative=self.alternative.in_frame(frame))

    def as_of_now(self, observations: int | None) -> "Pair":
        null, alternative = (model.as_of_now(observations) for model in (self.null, self.alternative))
        return replace(self, null=null, alternative=alternative)

    @property
    def covariates(self) -> PyTree:
        """Each model's, or None."""
        if not isinstance(self.null, WithCovariates):
            return None
        return tuple(model.covariates for model in self.having(WithCovariates))

    def given(self, covariates: PyTree) -> "Pair":
        """With these `covariates` or, for None, without any. See `WithCovariates`."""
        if not isinstance(self.null, WithCovariates):
            return self
        models = [model.without_covariates() for model in self.having(WithCovariates)]
        if covariates is not None:
            models = [replace(model, covariates=own) for model, own in zip(models, covariates, strict=True)]
        return replace(self, null=models[0], alternative=models[1])

    def sample_kind(self, centered: bool) -> SampleKind:
        normal = self.null.has_normal_law and self.alternative.has_normal_law
        return SampleKind(
            self.null.size, normal, centered and self.prior_shape is not None and not self.prior_shape.located
        )

    def both_have(self, capability: type) -> bool:
        return isinstance(self.null, capability) and isinstance(self.alternative, capability)

    def having(self, capability: Callable[..., _M]) -> tuple[_M, _M]:
        """The null and the alternative, for an estimator that was chosen because both have this capability."""
        return cast(_M, self.null), cast(_M, self.alternative)

    @property
    def prior_shape(self) -> PriorShape | None:
        return self.null.prior_shape if isinstance(self.null, TabulatedPrior) and self.null.tabulates else None

    @property
    def tabulated_null(self) -> TabulatedPrior:
        """The null, where `prior_shape` is not None."""
        assert isinstance(self.null, TabulatedPrior)
        return self.null

    @property
    def data_noise(self) -> int:
        return max(self.null.data_noise, self.alternative.data_noise)
