"""Features, predictors, plan search, the policy and its file."""
