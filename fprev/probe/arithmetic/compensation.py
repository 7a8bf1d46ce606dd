from fprev.probe.arithmetic.addition_meter import is_compensated as is_compensated
