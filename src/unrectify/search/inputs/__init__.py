"""The compiled search for few free inputs, which splits the domain."""

from unrectify.search.inputs.brancher import InputBrancher as InputBrancher
from unrectify.search.inputs.brancher import suits as suits
