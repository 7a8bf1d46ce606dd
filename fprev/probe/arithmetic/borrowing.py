from fprev.probe.arithmetic.roles import borrowed as borrowed
from fprev.probe.arithmetic.roles import roles_in as roles_in
