"""How a command finds the proxy. This loads at every launch."""

# Above the ephemeral range, and so above the ports that development servers pick.
OWN_PORTS = range(61080, 61336)
PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
OWN_HOSTS = "localhost,127.0.0.1,::1,0.0.0.0"


def proxy_variables(url: str, direct: str = OWN_HOSTS) -> dict[str, str]:
    variables = dict.fromkeys(PROXY_VARIABLES, url) | {"no_proxy": direct}
    upper = {name.upper(): value for name, value in variables.items()}
    return variables | upper | {"NODE_USE_ENV_PROXY": "1"}
