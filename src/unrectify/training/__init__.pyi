from .bound import Bound as Bound
from .loss import margin_loss as margin_loss
from .stabilizing import stabilize as stabilize
from .tracker import Tracker as Tracker
