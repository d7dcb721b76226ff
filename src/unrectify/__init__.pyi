from .formats.loading import load as load
from .support.errors import UnrectifyError as UnrectifyError
