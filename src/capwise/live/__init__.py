"""Everything that talks to an endpoint: collection, the gateway, the LiteLLM hook."""
