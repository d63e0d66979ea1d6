"""The console for a team, which a gateway serves at /console. It has the local console's pages, and two of its own.

app.py        lets a request in: its origin, its session, and whether its caller may still use the gateway
sessions.py   the sessions, which replicas share
sign_in.py    signs a browser in, at the issuer or with a configured caller's token
viewer.py     who is visiting, and what that lets them see and answer
runs.py, approvals.py     the stores, as one visitor may see them
accounts.py, people.py    the Accounts page, and the admins' People page
"""
