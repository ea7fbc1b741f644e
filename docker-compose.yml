# A Neo4j server for kgbf2, reachable only from this machine.
#
#   export NEO4J_PASSWORD=...
#   docker compose up --detach --wait
#   kgbf2 --neo4j bolt://127.0.0.1:7687 status
services:
  neo4j:
    image: neo4j:5.26.30-community
    restart: unless-stopped
    ports:
      - "127.0.0.1:7474:7474" # Neo4j Browser
      - "127.0.0.1:7687:7687" # Bolt
    environment:
      NEO4J_AUTH: "neo4j/${NEO4J_PASSWORD:?set it to a password of at least 8 characters, with no slash}"
      NEO4J_client_allow__telemetry: "false"
      NEO4J_dbms_usage__report_enabled: "false"
      NEO4J_server_memory_heap_max__size: 2G
      NEO4J_server_memory_pagecache_size: 1G
    volumes:
      - data:/data
    healthcheck:
      test: ["CMD-SHELL", 'NEO4J_USERNAME=neo4j NEO4J_PASSWORD="$${NEO4J_AUTH#*/}" cypher-shell "RETURN 1"']
      interval: 10s
      timeout: 20s
      retries: 12
      start_period: 30s

volumes:
  data:
