"""Fitted scikit-learn estimators. Only ``loading`` imports this, and only when it is given one."""
