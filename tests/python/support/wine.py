"""Runs Windows programs in a Wine prefix that is made for the tests and removed after them."""

import os
import shlex
import shutil
import subprocess


class Wine:
    def __init__(self, folder):
        self.folder = folder
        self.drive = folder / "drive_c"
        self.system = self.drive / "windows/system32"
        self.variables = {
            "WINEPREFIX": str(folder),
            "WINEDEBUG": "-all",
            # No .NET, browser or menu entries, which would ask for downloads or write outside the prefix.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
            "DISPLAY": "",
            "LC_ALL": "C.UTF-8",
        }

    def __enter__(self):
        self.control("wine", "wineboot", "--init")
        self.control("wine", "winecfg", "-v", "win10")
        # Without a screen, asking for the display adapters takes seconds. The setting needs a restart.
        self.control("wine", "reg", "add", r"HKCU\Software\Wine\Drivers", "/v", "Graphics", "/d", "null")
        self.stop()
        # Otherwise Wine's services start again for each program, and hold its pipes open.
        self.control("wineserver", "--persistent")
        self.control("wine", "wineboot")
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def stop(self):
        self.control("wineserver", "--kill", check=False)  # It may have ended by itself.
        self.control("wineserver", "--wait")

    def control(self, *command, check=True):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(command, env=os.environ | self.variables, check=check, timeout=600, **quiet)

    def path(self, path):
        """As Windows programs know it."""
        name = f"C:/{path.relative_to(self.drive)}" if path.is_relative_to(self.drive) else f"Z:{path}"
        return name.replace("/", "\\")

    def launcher(self, program, folder):
        """A Linux program that becomes the Windows one."""
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        script = folder / f"start-{program.stem}"
        script.write_text(f'#!/bin/sh\nexec env {shlex.join([*variables, "wine", str(program)])} "$@"\n')
        script.chmod(0o755)
        return script
