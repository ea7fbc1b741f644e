<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars of ROBOT, for conftest.py. Nothing is built. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>kgbf2</groupId>
  <artifactId>robot</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.obolibrary.robot</groupId>
      <artifactId>robot-command</artifactId>
      <version>${robot.version}</version>
    </dependency>
  </dependencies>
</project>
