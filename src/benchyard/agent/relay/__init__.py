"""The relay: it answers the controller's requests on a host, for as long as the connection lasts."""
