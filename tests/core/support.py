from abreast import Call, Dispatcher


def outcome(made, **arguments):
    dispatcher = Dispatcher(made)
    (name,) = dispatcher.tools
    (result,) = dispatcher.run_sync([Call("1", name, arguments)]).results
    return result.text if result.status == "ok" else result.status
