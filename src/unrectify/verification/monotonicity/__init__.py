"""Whether an output never falls, or never rises, as one input grows."""

from unrectify.verification.monotonicity.search import TrendResult as TrendResult
from unrectify.verification.monotonicity.search import search_trend as search_trend
