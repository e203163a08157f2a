"""The call boundary, through which the decorator and emitted files run their graphs."""
