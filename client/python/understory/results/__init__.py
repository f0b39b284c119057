"""The objects that the client's methods return, with their conversions to pandas and shap."""
