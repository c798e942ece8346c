"""The domain ai.onnx.ml, in which scikit-learn's, XGBoost's and LightGBM's models are exported."""
