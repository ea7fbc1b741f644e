<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars of a Neo4j Community server, for server.py. Nothing is built. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>kgbf2</groupId>
  <artifactId>neo4j-server</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.neo4j</groupId>
      <artifactId>neo4j</artifactId>
      <version>${neo4j.version}</version>
      <exclusions>
        <!-- Only bulk import needs it, and some of its versions cannot be resolved. -->
        <exclusion>
          <groupId>blue.strategic.parquet</groupId>
          <artifactId>parquet-floor</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
