from fprev.inputs.extremes import overflow_inputs as overflow_inputs
