"""The saved form of estimators: the current format, and one module for each old one."""
