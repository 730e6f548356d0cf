"""What each check has found, as a sentence, its causes and its remedy."""
