"""The relay, which answers the controller's requests on a host for as long as the connection lasts."""
