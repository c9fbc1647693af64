apiVersion: kiln/v1
description: a service that runs as a user of its own
users:
  - {name: greeter, id: 700}
folders: [/var/lib/greeter]
owners:
  /var/lib/greeter: greeter
modes:
  /usr/local/bin/greet: "0755"
enable: [greeter.service]
