#cloud-config
fqdn: 'metal.site.example'
hostname: 'metal.site.example'
prefer_fqdn_over_hostname: true
runcmd:
    - - 'touch'
      - '/run/hello'
write_files:
    - content: '{"version":1,"cluster":"fixture","role":"worker","name":"metal.site.example","urls":["https://192.0.2.10:7443"],"pin":"sha256:b08b597ca8173b90f7b2773495d3d2129a064b1562aca58d9fd6fbf3cc03c5c6","credential":"kiln1:fixture:1:worker:metal.site.example:2p3pWeOXdZyHsv9Gbs5BWp2-RiCj9P8p7-qXlLZfNwY","ipFrom":{"subnet":"192.0.2.0/24"},"network":{"nameservers":["192.0.2.53"],"searchDomains":["site.example"],"timeServers":["time.example"],"interfaces":{"bond0":{"bond":{"members":["eth0","eth1"],"mode":"802.3ad"}},"eth0":{"mac":"52:54:00:12:34:56","mtu":9000},"vlan7":{"addresses":["192.0.2.30/24"],"routes":[{"to":"default","via":"192.0.2.1","metric":50}],"vlan":{"id":7,"link":"bond0"}}}},"proxy":"http://robot:fixture-only-not-a-secret@192.0.2.8:3128"}'
      path: '/etc/kiln/ticket.json'
      permissions: '0600'
