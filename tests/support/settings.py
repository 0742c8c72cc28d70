from hypothesis import HealthCheck, settings

on_gpu = False
driver_version = None

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
