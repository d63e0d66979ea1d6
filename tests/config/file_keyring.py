"""A keychain in a file, for the keyring library to use in place of the system's."""

import json
import os
from pathlib import Path

from keyring.backend import KeyringBackend
from keyring.errors import PasswordDeleteError


class FileKeyring(KeyringBackend):
    priority = 1
    path = Path(os.environ.get("TEST_KEYRING", ""))

    def stored(self):
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def get_password(self, service, username):
        return self.stored().get(f"{service}/{username}")

    def set_password(self, service, username, password):
        self.path.write_text(json.dumps(self.stored() | {f"{service}/{username}": password}))

    def delete_password(self, service, username):
        stored = self.stored()
        if stored.pop(f"{service}/{username}", None) is None:
            raise PasswordDeleteError
        self.path.write_text(json.dumps(stored))
