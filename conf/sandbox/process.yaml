backend: process
