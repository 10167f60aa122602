"""Work on a Dask cluster. Dask schedules, carries and recovers; this says what to run."""

from tercet.core.extras import needing

with needing("cluster"):
    import distributed  # noqa: F401

    from tercet.cluster import sizes  # noqa: F401
