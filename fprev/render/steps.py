from fprev.analysis.describe.arithmetic import NO_ENDING, ending_details, ending_words, step_details

__all__ = ["NO_ENDING", "ending_details", "ending_words", "step_details"]
