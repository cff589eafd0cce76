"""Short views of what the agent exported."""


def statements(agent):
    return [span.attributes.get("db.query.text") for span in agent.spans("execute")]


def rows_read(agent):
    return [span.attributes["db.response.returned_rows"] for span in agent.spans("read")]


def errors(agent):
    return agent.nonzero("pooltrace.errors", "kind")


def destroyed(agent):
    return agent.nonzero("pooltrace.connections.destroyed", "reason")


def idle_and_used(agent):
    return tuple(agent.value("db.client.connection.count", state=state) for state in ("idle", "used"))


def in_transaction(agent):
    return agent.value("pooltrace.transaction.oldest_age") > 0
