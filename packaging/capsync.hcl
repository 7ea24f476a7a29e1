# Guards the services tagged "capsync" on the local Consul agent.
# Every setting is explained in /usr/share/capsync/config.hcl.example.
# After a change: systemctl reload capsync

consul {}

service "*" {
  tag              = "capsync"
  min_headroom_pct = 10

  probe "headers" {
    path     = "/" # an instance can name its own in the metadata capsync-path
    interval = "2s"
  }
}
