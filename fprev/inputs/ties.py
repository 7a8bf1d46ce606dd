from fprev.inputs.extremes import spread as spread
from fprev.inputs.extremes import tie_inputs as tie_inputs
