from fprev.probe.arithmetic.addition_meter import AdditionMeter
from fprev.probe.arithmetic.meter import Meter


def NodeMeter(meter: Meter) -> AdditionMeter:
    return AdditionMeter(meter.masks, meter.tree)
