"""A task's `service`, in the worker that runs it. `service.service_manager` decides when it starts and stops."""
