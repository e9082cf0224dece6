"""The model gateway: an external agent's only connection to the outside of its sandbox."""

from rsi.agents.external.gateway.server import open_gateway
from rsi.agents.external.gateway.session import GatewaySession

__all__ = ["GatewaySession", "open_gateway"]
