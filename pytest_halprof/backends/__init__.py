"""Our own back ends. Like any other, they use nothing but `backend_api`."""
