from fprev.probe.arithmetic.variants import scaled_at as scaled_at  # until tests/model/test_lanes.py has moved
