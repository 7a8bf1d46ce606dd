from fprev.probe.arithmetic.contest import Rival as Rival
