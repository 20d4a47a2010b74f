"""An AG-UI endpoint, and a web console for sessions and approvals."""
