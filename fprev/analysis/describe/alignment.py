from fprev.analysis.describe.gaps import describe_alignment as describe_alignment
