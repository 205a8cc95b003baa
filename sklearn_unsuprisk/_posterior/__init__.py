"""One Bayesian model of the new rows' classes, which tuning and measuring share."""
