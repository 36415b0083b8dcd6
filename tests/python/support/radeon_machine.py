"""A made-up Linux machine with AMD GPUs: its /sys, /dev and /etc as files, and hipsim as its runtime."""

import json
import os
import shutil
import subprocess

import pytest

GIB = 1 << 30
INHERITED = ("HIP", "HSA_", "ROCR_", "ROCM_", "CUDA_", "GPU_MAX", "RUDDLE_HIP", "RUDDLE_SELF")


class Machine:
    def __init__(self, ruddle, root):
        self.ruddle, self.root, self.cards = ruddle, root, []
        self.hipsim = ruddle.binary.parent / "libhipsim.so"
        self.env = ruddle.env = {k: v for k, v in ruddle.env.items() if not k.startswith(INHERITED)}
        self.env |= {
            "RUDDLE_SYSTEM_ROOT": str(root),
            "RUDDLE_HIP_LIBRARY": str(self.hipsim),
            "RUDDLE_SELF_TEST": "off",
            "HIPSIM_DEVICES": "none",
            "HIPSIM_REPORT": str(root / "report.json"),
            # A library that doesn't open hides any real NVIDIA card.
            "LD_LIBRARY_PATH": str(self.write("libraries/libcuda.so.1").parent),
        }
        self.write("sys/class/kfd/kfd/topology/nodes/0/properties", "cpu_cores_count 16\nsimd_count 0\n")
        self.write("dev/kfd")
        self.set_distribution("ubuntu", "22.04", like="debian")

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def set_distribution(self, name, version, like=""):
        fields = {"PRETTY_NAME": f"{name} {version}", "ID": name, "VERSION_ID": version, "ID_LIKE": like}
        self.write("etc/os-release", "".join(f'{key}="{value}"\n' for key, value in fields.items()))

    def set_ram(self, total_gib, available_gib):
        total, available = int(total_gib * (1 << 20)), int(available_gib * (1 << 20))
        self.write("proc/meminfo", f"MemTotal: {total} kB\nMemFree: 1 kB\nMemAvailable: {available} kB\n")

    def add_pci_device(self, bus, driver, pci_class="0x030000"):
        address = f"0000:{bus:02x}:00.0"
        self.write(f"sys/bus/pci/devices/{address}/vendor", "0x1002\n")
        folder = self.write(f"sys/bus/pci/devices/{address}/class", pci_class + "\n").parent
        if driver:
            (folder / "driver").symlink_to(self.write(f"sys/bus/pci/drivers/{driver}/bind").parent)
        return folder

    def add_card(self, card, vram_gib=16, gtt_gib=8):
        """`card` is an entry of HIPSIM_DEVICES, which puts its cards on bus 3 and up."""
        position, target = len(self.cards), card.split(":")[0]
        self.cards.append(card)
        self.env["HIPSIM_DEVICES"] = ",".join(self.cards)
        device = self.add_pci_device(3 + position, "amdgpu")
        (device / "mem_info_vram_total").write_text(f"{int(vram_gib * GIB)}\n")
        (device / "mem_info_gtt_total").write_text(f"{int(gtt_gib * GIB)}\n")
        minor = 128 + position
        (self.write(f"sys/class/drm/renderD{minor}/dev").parent / "device").symlink_to(device)
        self.write(f"dev/dri/renderD{minor}")
        version = int(target[3:-2]) * 10000 + int(target[-2], 16) * 100 + int(target[-1], 16)
        self.write(
            f"sys/class/kfd/kfd/topology/nodes/{1 + position}/properties",
            f"cpu_cores_count 0\nsimd_count 128\ngfx_target_version {version}\nvendor_id 4098\n"
            f"location_id {(3 + position) << 8}\ndomain 0\ndrm_render_minor {minor}\n",
        )

    def install_runtime(self, name, **replacements):
        """Puts hipsim at that path of the machine, with some C functions replaced by the given source."""
        self.env.pop("RUDDLE_HIP_LIBRARY", None)
        path = self.write(name)
        source = "#include <stdlib.h>\n"
        source += "".join(f'extern "C" int {function}{rest}\n' for function, rest in replacements.items())
        link = ["-x", "none", "-Wl,--no-as-needed", self.hipsim, f"-Wl,-rpath,{self.hipsim.parent}"]
        command = ["clang++-22", "-shared", "-fPIC", "-fuse-ld=lld", "-x", "c++", "-", *link, "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
        return path

    def drop_privileges(self):
        """Makes file permissions bind the program even if the tests run as root."""
        if os.geteuid() != 0:
            return
        command = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
        if not shutil.which("setpriv") or subprocess.run([*command, "true"]).returncode != 0:
            pytest.skip("root can't give up its access to every file here")
        script = self.write("unprivileged", f'#!/bin/sh\nexec {" ".join(command)} "$RUDDLE_BINARY" "$@"\n')
        script.chmod(0o755)
        self.env["RUDDLE_BINARY"], self.ruddle.binary = str(self.ruddle.binary), script

    def doctor(self, *flags, **options):
        return json.loads(self.ruddle("doctor", "--json", *flags, **options).stdout)

    def gpus(self, **options):
        """The doctor's GPUs, by id."""
        return {device["id"]: device for device in self.doctor(**options)["devices"] if device["id"] != "cpu"}

    def built(self, *targets):
        """The first of these targets that the binary has kernels for. Skips the test if there is none."""
        built = self.doctor()["targets"]
        return next((t for t in targets if t in built), None) or pytest.skip(f"{targets[0]} is not built")

    def answer(self, model, *flags, **options):
        return self.ruddle("run", model, "--raw", "-p", "hi", "-n", 2, "--temp", 0, *flags, **options)

    def report(self):
        """What hipsim saw of the last run."""
        return json.loads((self.root / "report.json").read_text())
