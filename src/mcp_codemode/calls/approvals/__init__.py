"""Asks the user about the calls that policy holds back.

`run_approvals` collects one run's waiting calls into a `Question`. The run's `approver` puts that question in two
places at once: directly to the client (a host's form, the terminal or the library's callback), and through the
`service` into the `store`, where the console and `runs ID --approve` find it. The first answer wins.

A gateway with a team's console also puts it there, through `team_service` into `team_store`, which replicas share.
"""
