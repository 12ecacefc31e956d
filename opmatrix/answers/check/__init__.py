"""Will my program run on Metal? Runs it on a stack and says what failed or fell back."""
