"""The HTTP server behind `tercet serve`. It needs the extra `serve`, and no scikit-learn."""

import logging

# What the server says stays on the terminal, unlike the steps of a fit.
logger = logging.LoggerAdapter(logging.getLogger(__name__), {"stays": True})
