"""A real reverse proxy, which serves NovelProbe under a path of its own."""

import subprocess
from contextlib import contextmanager

from support.servers import accepts, require, wait_until

CONFIG = """
daemon off; master_process off; pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
    server {
        listen 127.0.0.1:%d;
        location /gate/ { proxy_pass %s/; }
        %s
    }
}
"""


@contextmanager
def nginx(folder, port, upstream, directives=""):
    """Yields the address of the playground. On leaving, nginx is killed, and its connections drop."""
    (folder / "nginx.conf").write_text(CONFIG % (port, upstream, directives))
    process = subprocess.Popen([require("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
    try:
        wait_until(lambda: accepts(port))
        yield f"http://127.0.0.1:{port}/gate/"
    finally:
        process.kill()
        process.wait()
