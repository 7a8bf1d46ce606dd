from fprev.probe.arithmetic.placing import with_each_zero as with_each_zero
from fprev.probe.arithmetic.placing import with_finish_in_a_step as with_finish_in_a_step
